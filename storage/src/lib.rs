//! Brownian's buckets, seals and results on disk, and its Kademlia record store.
