table_name: hospedes
description: Guests. Every one is made up by the generator.
source: {system: neon_postgresql, table: public.hospedes, timezone: America/Sao_Paulo}
incremental: {enabled: true, watermark_column: update_date, lookback_minutes: 120}
primary_key: [hospede_id]
schema:
  - {name: hospede_id, type: long, nullable: false}
  - {name: nome, type: string, personal: true}
  - {name: email, type: string, personal: true}
  - {name: senha_wifi, protect: drop}
  - {name: uf, type: string}
  - {name: update_date, type: timestamp}
quality:
  - {name: email_valido, check: "email like '%@%'", on_fail: warn}
silver:
  columns: {email: "lower(trim(email))"}
