//! Fetches binaries and debug files from symbol servers.
