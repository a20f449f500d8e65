//! The API and its client, over real sockets on the loopback interface.

mod backlog;
mod client;
mod credentials;
mod ingest;
mod openapi;
mod settings;
mod store;
mod streaming;
mod support;
mod uploads;
