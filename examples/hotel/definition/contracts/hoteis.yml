table_name: hoteis
description: The chain's hotels.
source: {system: neon_postgresql, table: public.hoteis, timezone: America/Sao_Paulo}
incremental: {enabled: true, watermark_column: update_date, lookback_minutes: 120}
primary_key: [hotel_id]
schema:
  - {name: hotel_id, type: integer, nullable: false}
  - {name: nome, type: string, nullable: false}
  - {name: cidade, type: string}
  - {name: estado, type: string, description: "The state's name, as it was typed."}
  - {name: estrelas, type: integer}
  - {name: update_date, type: timestamp}
quality:
  - {name: estrelas_validas, check: "estrelas between 1 and 5", on_fail: reject}
