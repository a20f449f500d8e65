table_name: consumos
description: What guests charge to their rooms.
source: {system: neon_postgresql, table: public.consumos, timezone: America/Sao_Paulo}
incremental: {enabled: true, watermark_column: update_date, lookback_minutes: 120}
primary_key: [consumo_id]
schema:
  - {name: consumo_id, type: long, nullable: false}
  - {name: reserva_id, type: long, nullable: false}
  - {name: item, type: string}
  - {name: quantidade, type: integer}
  - {name: preco_unitario, type: "decimal(18,2)"}
  - {name: op, type: string}
  - {name: update_date, type: timestamp}
quality:
  - {name: quantidade_positiva, check: "quantidade > 0"}
silver:
  columns: {valor: "cast(quantidade * preco_unitario as decimal(18,2))"}
  deleted_when: "op = 'D'"
