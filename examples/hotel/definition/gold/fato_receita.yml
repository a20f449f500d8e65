table_name: fato_receita
description: Revenue by hotel, month of arrival and origem, in reais.
schema:
  - {name: mes, type: date}
  - {name: receita, type: "decimal(18,2)"}
  - {name: recebido, type: "decimal(18,2)", description: "Paid invoices; direct bookings only."}
  - {name: comissao, type: "decimal(18,2)", description: "Agencies only."}
sources:
  - {origem: direto, sql_file: direto.sql}
  - {origem: ota, sql_file: ota.sql}
mappings:
  - file: mapa_estados.csv
    match: {estado: nome}
    add: {uf: null, regiao: DESCONHECIDA}
enrichments:
  - {step: ranking, sql: "select *, rank() over (order by receita desc) as posicao from this"}
primary_key: [origem, hotel_id, mes]
quality:
  - {name: receita_positiva, check: "receita >= 0"}
  - {name: hotel_conhecido, column: hotel_id, references: silver.hoteis.hotel_id, on_fail: warn}
