- name: a cancelled booking brings no revenue
  table: reservas_validas
  given:
    silver.reservas:
      - {reserva_id: 1, status: confirmada}
      - {reserva_id: 2, status: cancelada}
  expect: [{reserva_id: 1}]

- name: extras are added to a booking once
  table: fato_receita
  given:
    gold.reservas_validas:
      - {reserva_id: 1, hotel_id: 7, data_checkin: 2026-04-30, valor_total: 100}
    silver.consumos:
      - {reserva_id: 1, valor: 10}
      - {reserva_id: 1, valor: 5.50}
  expect:
    - {origem: direto, hotel_id: 7, mes: 2026-04-01, reservas: 1, receita: 115.50}
