# The image of the ECS tasks. `make deploy` builds it from a folder that holds only the `ticklake`
# binary, compiled with the functions, and DuckDB's program, for the export. No step runs anything,
# so any host can build for either architecture.
FROM gcr.io/distroless/cc-debian12:nonroot

COPY duckdb /usr/local/bin/duckdb
COPY ticklake /usr/local/bin/ticklake
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/ticklake"]
