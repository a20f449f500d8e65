//! The chain's databases, and what an hour of business does to them. A row's id is its position
//! plus one; money is in centavos.

use chrono::{DateTime, Datelike, NaiveDate, TimeDelta, Utc};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::catalog::{
    AGENCIES, GUEST_STATES, HOTELS, ITEMS, PAYMENTS, ROOM_TYPES, ROOMS_PER_HOTEL, SEASON,
};

pub type Time = DateTime<Utc>;

pub struct Room {
    pub hotel: usize,
    pub door: usize,
    pub kind: &'static str,
    pub rate: i64,
    pub updated: Time,
}

pub struct Guest {
    pub state: &'static str,
    pub email_is_valid: bool,
    pub updated: Time,
}

pub struct Booking {
    pub room: usize,
    pub guest: usize,
    pub checkin: NaiveDate,
    pub nights: i64,
    pub status: &'static str,
    pub total: i64,
    pub op: &'static str,
    pub updated: Time,
}

pub struct AgencyBooking {
    pub agency: usize,
    pub hotel: usize,
    pub checkin: NaiveDate,
    pub nights: i64,
    /// `None` where the agency wrote words instead of a price.
    pub gross: Option<i64>,
    pub cancelled: bool,
    pub updated: Time,
}

pub struct Charge {
    pub booking: usize,
    pub item: usize,
    pub quantity: i32,
    pub op: &'static str,
    pub updated: Time,
}

pub struct Invoice {
    pub booking: usize,
    pub issued: NaiveDate,
    pub total: i64,
    pub payment: &'static str,
    pub paid: bool,
    pub updated: Time,
}

pub struct Chain {
    rng: StdRng,
    /// New bookings in an hour.
    schedule: u32,
    /// When the hotels were last edited.
    pub opened: Time,
    pub rooms: Vec<Room>,
    pub guests: Vec<Guest>,
    pub bookings: Vec<Booking>,
    pub agency_bookings: Vec<AgencyBooking>,
    pub charges: Vec<Charge>,
    pub invoices: Vec<Invoice>,
}

impl Chain {
    /// A year of business up to `now`.
    pub fn new(seed: u64, bookings: u32, now: Time) -> Self {
        let opened = now - TimeDelta::days(365);
        let room = |at: usize| {
            let hotel = at / ROOMS_PER_HOTEL;
            let door = at % ROOMS_PER_HOTEL;
            let (kind, share) = ROOM_TYPES[door % ROOM_TYPES.len()];
            Room { hotel, door, kind, rate: HOTELS[hotel].rate * share / 100, updated: opened }
        };
        let mut chain = Self {
            rng: StdRng::seed_from_u64(seed),
            schedule: (bookings / 100).max(5),
            opened,
            rooms: (0..HOTELS.len() * ROOMS_PER_HOTEL).map(room).collect(),
            guests: Vec::new(),
            bookings: Vec::new(),
            agency_bookings: Vec::new(),
            charges: Vec::new(),
            invoices: Vec::new(),
        };
        for number in 0..bookings {
            let at = chain.between(opened, now);
            let booking = chain.book(at);
            let Booking { checkin, nights, .. } = chain.bookings[booking];
            let left = (checkin + TimeDelta::days(nights)).and_time(now.time()).and_utc();
            if chain.rng.random_ratio(8, 100) {
                chain.change(booking, at, "U").status = "cancelada";
            } else if left < now {
                chain.check_out(booking, left);
            }
            if number % 2 == 0 {
                chain.book_by_agency(at);
            }
        }
        chain
    }

    /// Inserts, updates, deletes and four mistakes, all dated after `from` and up to `to`.
    pub fn work(&mut self, from: Time, to: Time) {
        for number in 0..self.schedule {
            let at = self.between(from, to);
            self.amend(number, at);
            self.book(at);
            if number % 2 == 0 {
                self.book_by_agency(at);
            }
        }
        let room = self.rng.random_range(0..self.rooms.len());
        self.rooms[room].rate += 1_000;
        self.rooms[room].updated = to;
        self.make_mistakes(to);
    }

    fn between(&mut self, from: Time, to: Time) -> Time {
        from + TimeDelta::seconds(self.rng.random_range(1..=(to - from).num_seconds()))
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.random_range(0..options.len())]
    }

    /// A room, an arrival date, the nights and the price.
    fn stay(&mut self, at: Time) -> (usize, NaiveDate, i64, i64) {
        let room = self.rng.random_range(0..self.rooms.len());
        let checkin = at.date_naive() + TimeDelta::days(self.rng.random_range(0..45));
        let nights = self.pick(&[1, 1, 2, 2, 2, 3, 3, 4, 5, 7]);
        (
            room,
            checkin,
            nights,
            self.rooms[room].rate * nights * SEASON[checkin.month0() as usize] / 100,
        )
    }

    fn book(&mut self, updated: Time) -> usize {
        let guest = if !self.guests.is_empty() && self.rng.random_ratio(3, 10) {
            self.rng.random_range(0..self.guests.len())
        } else {
            let state = self.pick(&GUEST_STATES);
            let email_is_valid = self.rng.random_ratio(99, 100);
            self.guests.push(Guest { state, email_is_valid, updated });
            self.guests.len() - 1
        };
        let (room, checkin, nights, total) = self.stay(updated);
        let status = "confirmada";
        let op = "I";
        self.bookings.push(Booking { room, guest, checkin, nights, status, total, op, updated });
        self.bookings.len() - 1
    }

    fn book_by_agency(&mut self, updated: Time) -> &mut AgencyBooking {
        let (room, checkin, nights, total) = self.stay(updated);
        self.agency_bookings.push_mut(AgencyBooking {
            agency: self.rng.random_range(0..AGENCIES.len()),
            hotel: self.rooms[room].hotel,
            checkin,
            nights,
            gross: Some(total * 110 / 100),
            cancelled: self.rng.random_ratio(15, 100),
            updated,
        })
    }

    fn change(&mut self, booking: usize, at: Time, op: &'static str) -> &mut Booking {
        let booking = &mut self.bookings[booking];
        booking.op = op;
        booking.updated = at.max(booking.updated);
        booking
    }

    fn check_out(&mut self, booking: usize, updated: Time) {
        self.change(booking, updated, "U").status = "concluida";
        let mut total = self.bookings[booking].total;
        for _ in 0..self.rng.random_range(0..4) {
            let item = self.rng.random_range(0..ITEMS.len());
            let quantity = self.rng.random_range(1..4);
            total += ITEMS[item].1 * i64::from(quantity);
            self.charges.push(Charge { booking, item, quantity, op: "I", updated });
        }
        let payment = self.pick(&PAYMENTS);
        let paid = self.rng.random_ratio(9, 10);
        self.invoices.push(Invoice {
            booking,
            issued: updated.date_naive(),
            total,
            payment,
            paid,
            updated,
        });
    }

    /// One change to what is already there. They take turns, so that each delta has every kind.
    fn amend(&mut self, turn: u32, at: Time) {
        let is_open =
            |b: &Booking| b.status == "confirmada" && b.op != "D" && b.nights > 0 && b.total > 0;
        let open = find(&mut self.rng, &self.bookings, is_open);
        match (turn % 5, open) {
            (0, Some(open)) => {
                let booking = self.change(open, at, "U");
                booking.total += booking.total / booking.nights;
                booking.nights += 1;
            }
            (1, Some(open)) => self.change(open, at, "U").status = "cancelada",
            (2, Some(open)) => self.change(open, at, "D").status = "cancelada",
            (3, _) => {
                let due = |b: &Booking| is_open(b) && b.checkin < at.date_naive();
                if let Some(booking) = find(&mut self.rng, &self.bookings, due) {
                    self.check_out(booking, at);
                }
            }
            _ => self.settle(at),
        }
    }

    fn settle(&mut self, at: Time) {
        if let Some(due) = find(&mut self.rng, &self.invoices, |invoice| !invoice.paid) {
            self.invoices[due].paid = true;
            self.invoices[due].updated = at;
        }
        let disputed =
            |charge: &Charge| charge.op != "D" && charge.quantity > 0 && charge.updated < at;
        if let Some(charge) = find(&mut self.rng, &self.charges, disputed) {
            self.charges[charge].op = "D";
            self.charges[charge].updated = at;
        }
        let open = |b: &AgencyBooking| !b.cancelled && b.gross.is_some() && b.updated < at;
        if let Some(open) = find(&mut self.rng, &self.agency_bookings, open) {
            self.agency_bookings[open].cancelled = true;
            self.agency_bookings[open].updated = at;
        }
    }

    /// Rows for quarantine: three break a rule, and one has a value that is not of its type.
    fn make_mistakes(&mut self, at: Time) {
        let booking = self.book(at);
        self.bookings[booking].nights *= -1;
        let booking = self.book(at);
        self.bookings[booking].total *= -1;
        self.charges.push(Charge { booking, item: 0, quantity: 0, op: "I", updated: at });
        self.book_by_agency(at).gross = None;
    }
}

/// The first row that is `wanted`, going round from a random one.
fn find<T>(rng: &mut StdRng, rows: &[T], wanted: impl Fn(&T) -> bool) -> Option<usize> {
    let start = rng.random_range(0..rows.len().max(1));
    (start..rows.len()).chain(0..start).find(|at| wanted(&rows[*at]))
}
