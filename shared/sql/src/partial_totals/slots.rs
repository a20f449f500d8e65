//! Numbers the groups of whole-number keys. A key that has lost its slot to another gets a new group.

use arrow::array::{Array, BooleanBufferBuilder, Int64Array};

/// With so many groups, they are passed on. More would not stay in the processor's cache.
const MOST_GROUPS: usize = 1 << 21;
/// So many are passed on already, if keys do not come back. They do not where rows are in their order.
const MOST_PASSING_GROUPS: usize = 1 << 15;
const FEWEST_SLOTS: usize = 1 << 10;
/// The golden ratio's fraction, whose multiples are spread evenly.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
const EMPTY: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Slots {
    /// The newest group of the keys that lead to each slot. There are a power of two of them.
    slots: Vec<u32>,
    /// By group.
    keys: Vec<i64>,
    null_group: Option<usize>,
    /// The bits that are set in any key so far, and those that are clear in any.
    ones: i64,
    zeros: i64,
    /// Whether the last batch had a group of an earlier one, other than the group that ended it.
    keys_come_back: bool,
}

impl Slots {
    pub fn groups(&self) -> usize {
        self.keys.len()
    }

    pub fn is_full(&self) -> bool {
        self.groups() >= if self.keys_come_back { MOST_GROUPS } else { MOST_PASSING_GROUPS }
    }

    pub fn bytes(&self) -> usize {
        self.slots.capacity() * size_of::<u32>() + self.keys.capacity() * size_of::<i64>()
    }

    pub fn groups_of(&mut self, keys: &Int64Array) -> Vec<usize> {
        let known = self.groups();
        self.make_room(known + keys.len());
        let may_collide = self.may_collide_with(keys.values());
        let mut groups = vec![0; keys.len()];
        for (row, (group, key)) in groups.iter_mut().zip(keys.values()).enumerate() {
            *group = match keys.is_valid(row) {
                true => self.group_of(*key, may_collide),
                false => self.group_of_null(),
            };
        }
        self.keys_come_back = groups.iter().any(|group| group + 1 < known);
        groups
    }

    pub fn into_keys(self) -> Int64Array {
        let nulls = self.null_group.map(|group| {
            let mut is_valid = BooleanBufferBuilder::new(self.groups());
            is_valid.append_n(self.groups(), true);
            is_valid.set_bit(group, false);
            is_valid.finish().into()
        });
        Int64Array::new(self.keys.into(), nulls)
    }

    /// Keys that differ only in their low bits never share a slot. Then a slot's key need not be
    /// looked at, which would be a second wait for memory in each row.
    fn may_collide_with(&mut self, keys: &[i64]) -> bool {
        for key in keys {
            self.ones |= key;
            self.zeros |= !key;
        }
        let differing_bits = (self.ones & self.zeros) as u64;
        differing_bits >= self.slots.len() as u64
    }

    #[inline]
    fn group_of(&mut self, key: i64, may_collide: bool) -> usize {
        let slot = self.slot_of(key);
        let group = self.slots[slot];
        if group != EMPTY && (!may_collide || self.keys[group as usize] == key) {
            return group as usize;
        }
        self.slots[slot] = self.groups() as u32;
        self.keys.push(key);
        self.groups() - 1
    }

    /// No slot leads to it, so its key can be any number.
    fn group_of_null(&mut self) -> usize {
        *self.null_group.get_or_insert_with(|| {
            self.keys.push(0);
            self.keys.len() - 1
        })
    }

    /// Keys that are close get slots that are close, and so do not collide. The high bits move them
    /// all, for keys that differ only there.
    fn slot_of(&self, key: i64) -> usize {
        let bits = self.slots.len().trailing_zeros();
        let offset = (key as u64 >> bits).wrapping_mul(SPREAD) >> (u64::BITS - bits);
        (key as u64).wrapping_add(offset) as usize & (self.slots.len() - 1)
    }

    fn make_room(&mut self, groups: usize) {
        if 2 * groups < self.slots.len() {
            return;
        }
        self.slots = vec![EMPTY; (4 * groups).next_power_of_two().max(FEWEST_SLOTS)];
        for group in (0..self.groups()).filter(|group| Some(*group) != self.null_group) {
            let slot = self.slot_of(self.keys[group]);
            self.slots[slot] = group as u32;
        }
    }
}
