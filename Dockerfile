# The image of the ECS tasks. `make deploy` builds it from a folder that holds only the `ticklake`
# binary, compiled with the functions, DuckDB's program, for the export, and `ticklake-cluster` if
# the deployment has a cluster. No step runs anything, so any host can build for either architecture.
FROM gcr.io/distroless/cc-debian12:nonroot

COPY duckdb /usr/local/bin/duckdb
COPY ticklake* /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/ticklake"]
