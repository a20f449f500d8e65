table_name: reservas_validas
description: Direct bookings that were not cancelled.
view: true
sql: select * from silver.reservas where status <> 'cancelada'
primary_key: [reserva_id]
