//! A naive HOCL reducer and a program generator, to check the engine and the ledger against.
