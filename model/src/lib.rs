//! Brownian's plain data, and the planner that says what must meet.
