//! Reacts a chemical solution to inertia or to a budget.
