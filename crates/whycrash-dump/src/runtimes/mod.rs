//! Managed runtimes, read through their own descriptions of their structures.
