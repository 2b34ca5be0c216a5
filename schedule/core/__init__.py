"""`Schedule`, its state and its trace, and how one step is applied and checked."""
