table_name: faturas
description: One invoice for each finished direct stay.
source: {system: neon_postgresql, table: public.faturas, timezone: America/Sao_Paulo}
incremental: {enabled: true, watermark_column: update_date, lookback_minutes: 120}
primary_key: [fatura_id]
schema:
  - {name: fatura_id, type: long, nullable: false}
  - {name: reserva_id, type: long, nullable: false}
  - {name: data_emissao, type: date}
  - {name: valor, type: "decimal(18,2)"}
  - {name: forma_pagamento, type: string}
  - {name: paga, type: boolean}
  - {name: update_date, type: timestamp}
