//! Makes ticks from PostgreSQL and from landing folders.
