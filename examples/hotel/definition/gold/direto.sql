-- Rooms and extras. Extras and invoices are summed first, so that no join repeats a booking.
with extras as (
    select reserva_id, sum(valor) as valor from silver.consumos group by reserva_id
),
pagamentos as (
    select reserva_id, sum(valor) as valor from silver.faturas where paga group by reserva_id
)
select
    r.hotel_id,
    h.nome as hotel,
    h.estado,
    cast(date_trunc('month', r.data_checkin) as date) as mes,
    count(*) as reservas,
    sum(r.noites) as noites,
    sum(r.valor_total + coalesce(e.valor, 0)) as receita,
    sum(p.valor) as recebido
from gold.reservas_validas r
left join silver.hoteis h on h.hotel_id = r.hotel_id
left join extras e on e.reserva_id = r.reserva_id
left join pagamentos p on p.reserva_id = r.reserva_id
group by 1, 2, 3, 4
