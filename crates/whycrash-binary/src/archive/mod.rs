//! Reads the members of folders, archives and container images without unpacking them to disk.
