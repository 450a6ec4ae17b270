//! Graceful shutdown for SQL.
