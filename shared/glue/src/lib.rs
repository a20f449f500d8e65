//! Keeps the Glue catalogue in step with the lake's tables.
