table_name: reservas_ota
description: Bookings from online travel agencies, exported by a channel manager in UTC.
source: {system: channel_manager, table: bookings}
incremental: {enabled: true, watermark_column: modified_at, lookback_minutes: 120}
primary_key: [canal, codigo]
schema:
  - {name: canal, type: string, nullable: false}
  - {name: codigo, type: string, nullable: false}
  - {name: hotel_id, type: integer, nullable: false}
  - {name: checkin, type: date, nullable: false}
  - {name: noites, type: integer}
  - {name: valor_bruto, type: "decimal(18,2)", description: "Arrives as text, and is not always a number."}
  - {name: comissao_pct, type: "decimal(5,2)", description: "Arrives as a float."}
  - {name: cancelada, type: boolean}
  - {name: modified_at, type: timestamp}
quality:
  - {name: noites_positivas, check: "noites > 0"}
