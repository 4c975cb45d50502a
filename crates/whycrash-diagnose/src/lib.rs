//! Rules that name the cause of a crash; known issues, signatures and grouping.
