//! A table that finds its values by a key inside them, and by a small id. Its index takes about ten bytes a value.

use std::hash::{BuildHasher, Hash};
use std::ops::{Index, IndexMut};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

pub trait Keyed {
    type Id: Copy + From<u32> + Into<u32>;
    type Key<'a>: Hash + Copy;

    fn key(&self) -> Self::Key<'_>;
    fn has_key(&self, key: Self::Key<'_>) -> bool;
}

/// Declares an id whose `Option` takes no more room than itself.
macro_rules! id {
    ($name:ident) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(std::num::NonZeroU32);

        #[allow(dead_code, reason = "not every id bounds a range")]
        impl $name {
            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl From<u32> for $name {
            fn from(index: u32) -> Self {
                Self(std::num::NonZeroU32::MIN.saturating_add(index))
            }
        }

        impl From<$name> for u32 {
            fn from(id: $name) -> Self {
                id.0.get() - 1
            }
        }
    };
}
pub(super) use id;

pub struct Interned<T> {
    values: Slab<T>,
    index: HashTable<u32>,
    hasher: RandomState,
}

impl<T> Default for Interned<T> {
    fn default() -> Self {
        Self { values: Slab::new(), index: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<T: Keyed> Interned<T> {
    pub fn find(&self, key: T::Key<'_>) -> Option<T::Id> {
        let found = self.index.find(self.hasher.hash_one(key), |at| self.values[*at as usize].has_key(key));
        found.map(|at| T::Id::from(*at))
    }

    /// No other value may have its key.
    pub fn insert(&mut self, value: T) -> T::Id {
        let hash = self.hasher.hash_one(value.key());
        let at = self.values.insert(value) as u32;
        self.index.insert_unique(hash, at, |at| self.hasher.hash_one(self.values[*at as usize].key()));
        at.into()
    }

    pub fn remove(&mut self, id: T::Id) -> T {
        let at: u32 = id.into();
        let value = self.values.remove(at as usize);
        if let Ok(entry) = self.index.find_entry(self.hasher.hash_one(value.key()), |other| *other == at) {
            entry.remove();
        }
        value
    }

    pub fn get(&self, id: T::Id) -> Option<&T> {
        self.values.get(id.into() as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (T::Id, &T)> {
        self.values.iter().map(|(at, value)| (T::Id::from(at as u32), value))
    }
}

impl<T: Keyed> Index<T::Id> for Interned<T> {
    type Output = T;

    fn index(&self, id: T::Id) -> &T {
        &self.values[id.into() as usize]
    }
}

impl<T: Keyed> IndexMut<T::Id> for Interned<T> {
    fn index_mut(&mut self, id: T::Id) -> &mut T {
        &mut self.values[id.into() as usize]
    }
}
