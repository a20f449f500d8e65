-- What is left of an agency's booking after its commission.
with reservas as (
    select *, round(valor_bruto * comissao_pct / 100, 2) as comissao
    from silver.reservas_ota
    where not cancelada
)
select
    r.hotel_id,
    h.nome as hotel,
    h.estado,
    cast(date_trunc('month', r.checkin) as date) as mes,
    count(*) as reservas,
    sum(r.noites) as noites,
    sum(r.valor_bruto - r.comissao) as receita,
    sum(r.comissao) as comissao
from reservas r
left join silver.hoteis h on h.hotel_id = r.hotel_id
group by 1, 2, 3, 4
