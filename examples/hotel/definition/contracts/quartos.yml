table_name: quartos
description: Rooms and their list prices.
source: {system: neon_postgresql, table: public.quartos, timezone: America/Sao_Paulo}
incremental: {enabled: true, watermark_column: update_date, lookback_minutes: 120}
primary_key: [quarto_id]
schema:
  - {name: quarto_id, type: integer, nullable: false}
  - {name: hotel_id, type: integer, nullable: false}
  - {name: numero, type: string, description: "Floor and door, such as 0104."}
  - {name: tipo, type: string}
  - {name: diaria, type: "decimal(18,2)"}
  - {name: update_date, type: timestamp}
quality:
  - {name: diaria_positiva, check: "diaria > 0"}
