table_name: reservas
description: Bookings made directly with a hotel.
source: {system: neon_postgresql, table: public.reservas, timezone: America/Sao_Paulo}
landing: {path: landing/reservas, file_format: parquet, retention_days: 15}
bronze: {full_name: hotelaria_dev.bronze.reservas, load_mode: append_only}
incremental: {enabled: true, watermark_column: update_date, lookback_minutes: 120}
primary_key: [reserva_id]
schema:
  - {name: reserva_id, type: long, nullable: false}
  - {name: hotel_id, type: integer, nullable: false}
  - {name: quarto_id, type: integer}
  - {name: hospede_id, type: long}
  - {name: data_checkin, type: date, nullable: false}
  - {name: data_checkout, type: date, nullable: false}
  - {name: status, type: string, description: "confirmada, concluida or cancelada."}
  - {name: valor_total, type: "decimal(18,2)", previous_names: [valor]}
  - {name: op, type: string, description: "I, U or D: inserted, updated or deleted at the source."}
  - {name: update_date, type: timestamp}
quality:
  - {name: datas_logicas, check: "data_checkout >= data_checkin", on_fail: quarantine}
  - {name: valor_nao_negativo, check: "valor_total >= 0", on_fail: quarantine}
silver:
  columns: {noites: "cast(data_checkout - data_checkin as int)"}
  deleted_when: "op = 'D'"
