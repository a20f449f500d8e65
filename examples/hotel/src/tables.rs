//! The chain's rows as its two systems export them. The booking system writes São Paulo time
//! without a zone; the channel manager writes UTC, prices as text and percentages as floats.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int32Array, Int64Array,
    RecordBatch, StringArray, TimestampMicrosecondArray, TimestampMillisecondArray,
};
use arrow::datatypes::{DataType, Date32Type};
use arrow::error::ArrowError;
use chrono::{NaiveDate, TimeDelta};

use crate::catalog::{AGENCIES, HOTELS, ITEMS};
use crate::chain::{Chain, Time};

type Columns = Vec<(&'static str, ArrayRef)>;

/// The tables that have rows changed after `since`.
pub fn changed_since(
    chain: &Chain,
    since: Time,
) -> Result<Vec<(&'static str, RecordBatch)>, ArrowError> {
    let tables = [
        ("hoteis", hotels(chain, since)),
        ("quartos", rooms(chain, since)),
        ("hospedes", guests(chain, since)),
        ("reservas", bookings(chain, since)),
        ("reservas_ota", agency_bookings(chain, since)),
        ("consumos", charges(chain, since)),
        ("faturas", invoices(chain, since)),
    ];
    let changed = tables.into_iter().filter(|(_, columns)| !columns[0].1.is_empty());
    changed.map(|(name, columns)| Ok((name, RecordBatch::try_from_iter(columns)?))).collect()
}

fn hotels(chain: &Chain, since: Time) -> Columns {
    let rows = Rows::new(&HOTELS, |_| chain.opened > since);
    vec![
        ("hotel_id", rows.integer(|at, _| at as i32 + 1)),
        ("nome", rows.text(|_, hotel| hotel.name)),
        ("cidade", rows.text(|_, hotel| hotel.city)),
        ("estado", rows.text(|_, hotel| hotel.state)),
        ("estrelas", rows.integer(|_, hotel| hotel.stars)),
        ("update_date", rows.local_time(|_| chain.opened)),
    ]
}

fn rooms(chain: &Chain, since: Time) -> Columns {
    let rows = Rows::new(&chain.rooms, |room| room.updated > since);
    vec![
        ("quarto_id", rows.integer(|at, _| at as i32 + 1)),
        ("hotel_id", rows.integer(|_, room| room.hotel as i32 + 1)),
        (
            "numero",
            rows.text(|_, room| format!("{:02}{:02}", room.door / 10 + 1, room.door % 10 + 1)),
        ),
        ("tipo", rows.text(|_, room| room.kind)),
        ("diaria", rows.money(|room| room.rate)),
        ("update_date", rows.local_time(|room| room.updated)),
    ]
}

fn guests(chain: &Chain, since: Time) -> Columns {
    let rows = Rows::new(&chain.guests, |guest| guest.updated > since);
    let email = |at: usize, is_valid| {
        if is_valid {
            format!("Hospede{:06}@example.com", at + 1)
        } else {
            "não informado".to_owned()
        }
    };
    vec![
        ("hospede_id", rows.id(|at, _| at)),
        ("nome", rows.text(|at, _| format!("Hóspede Fictício {:06}", at + 1))),
        ("email", rows.text(|at, guest| email(at, guest.email_is_valid))),
        ("senha_wifi", rows.text(|at, _| format!("ficticia-{:06}", at + 1))),
        ("uf", rows.text(|_, guest| guest.state)),
        ("update_date", rows.local_time(|guest| guest.updated)),
    ]
}

fn bookings(chain: &Chain, since: Time) -> Columns {
    let rows = Rows::new(&chain.bookings, |booking| booking.updated > since);
    vec![
        ("reserva_id", rows.id(|at, _| at)),
        ("hotel_id", rows.integer(|_, booking| chain.rooms[booking.room].hotel as i32 + 1)),
        ("quarto_id", rows.integer(|_, booking| booking.room as i32 + 1)),
        ("hospede_id", rows.id(|_, booking| booking.guest)),
        ("data_checkin", rows.date(|booking| booking.checkin)),
        ("data_checkout", rows.date(|booking| booking.checkin + TimeDelta::days(booking.nights))),
        ("status", rows.text(|_, booking| booking.status)),
        ("valor_total", rows.money(|booking| booking.total)),
        ("op", rows.text(|_, booking| booking.op)),
        ("update_date", rows.local_time(|booking| booking.updated)),
    ]
}

fn agency_bookings(chain: &Chain, since: Time) -> Columns {
    let rows = Rows::new(&chain.agency_bookings, |booking| booking.updated > since);
    let price = |gross: Option<i64>| match gross {
        Some(centavos) => format!("{}.{:02}", centavos / 100, centavos % 100),
        None => "sob consulta".to_owned(),
    };
    let commission = Float64Array::from_iter_values(rows.each(|_, b| AGENCIES[b.agency].1));
    let modified = rows.each(|_, booking| booking.updated.timestamp_millis());
    let modified = TimestampMillisecondArray::from_iter_values(modified).with_timezone("UTC");
    vec![
        ("canal", rows.text(|_, booking| AGENCIES[booking.agency].0)),
        ("codigo", rows.text(|at, _| format!("{:08}", at + 1))),
        ("hotel_id", rows.integer(|_, booking| booking.hotel as i32 + 1)),
        ("checkin", rows.date(|booking| booking.checkin)),
        ("noites", rows.integer(|_, booking| booking.nights as i32)),
        ("valor_bruto", rows.text(|_, booking| price(booking.gross))),
        ("comissao_pct", Arc::new(commission)),
        ("cancelada", rows.flag(|booking| booking.cancelled)),
        ("modified_at", Arc::new(modified)),
    ]
}

fn charges(chain: &Chain, since: Time) -> Columns {
    let rows = Rows::new(&chain.charges, |charge| charge.updated > since);
    vec![
        ("consumo_id", rows.id(|at, _| at)),
        ("reserva_id", rows.id(|_, charge| charge.booking)),
        ("item", rows.text(|_, charge| ITEMS[charge.item].0)),
        ("quantidade", rows.integer(|_, charge| charge.quantity)),
        ("preco_unitario", rows.money(|charge| ITEMS[charge.item].1)),
        ("op", rows.text(|_, charge| charge.op)),
        ("update_date", rows.local_time(|charge| charge.updated)),
    ]
}

fn invoices(chain: &Chain, since: Time) -> Columns {
    let rows = Rows::new(&chain.invoices, |invoice| invoice.updated > since);
    vec![
        ("fatura_id", rows.id(|at, _| at)),
        ("reserva_id", rows.id(|_, invoice| invoice.booking)),
        ("data_emissao", rows.date(|invoice| invoice.issued)),
        ("valor", rows.money(|invoice| invoice.total)),
        ("forma_pagamento", rows.text(|_, invoice| invoice.payment)),
        ("paga", rows.flag(|invoice| invoice.paid)),
        ("update_date", rows.local_time(|invoice| invoice.updated)),
    ]
}

/// Chosen rows of a table, each with its position.
struct Rows<'a, T>(Vec<(usize, &'a T)>);

impl<'a, T> Rows<'a, T> {
    fn new(all: &'a [T], chosen: impl Fn(&T) -> bool) -> Self {
        Self(all.iter().enumerate().filter(|(_, row)| chosen(row)).collect())
    }

    fn each<V>(&self, value: impl Fn(usize, &T) -> V) -> impl Iterator<Item = V> {
        self.0.iter().map(move |(at, row)| value(*at, row))
    }

    fn id(&self, position: impl Fn(usize, &T) -> usize) -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(self.each(position).map(|at| at as i64 + 1)))
    }

    fn integer(&self, value: impl Fn(usize, &T) -> i32) -> ArrayRef {
        Arc::new(Int32Array::from_iter_values(self.each(value)))
    }

    fn text<S: AsRef<str>>(&self, value: impl Fn(usize, &T) -> S) -> ArrayRef {
        Arc::new(StringArray::from_iter_values(self.each(value)))
    }

    fn flag(&self, value: impl Fn(&T) -> bool) -> ArrayRef {
        Arc::new(BooleanArray::from(self.each(|_, row| value(row)).collect::<Vec<_>>()))
    }

    fn money(&self, centavos: impl Fn(&T) -> i64) -> ArrayRef {
        let values = Decimal128Array::from_iter_values(self.each(|_, row| centavos(row).into()));
        Arc::new(values.with_data_type(DataType::Decimal128(18, 2)))
    }

    fn date(&self, value: impl Fn(&T) -> NaiveDate) -> ArrayRef {
        Arc::new(Date32Array::from_iter_values(
            self.each(|_, row| Date32Type::from_naive_date(value(row))),
        ))
    }

    /// São Paulo has been three hours behind UTC all year since 2019.
    fn local_time(&self, value: impl Fn(&T) -> Time) -> ArrayRef {
        let local = self.each(|_, row| (value(row) - TimeDelta::hours(3)).timestamp_micros());
        Arc::new(TimestampMicrosecondArray::from_iter_values(local))
    }
}
