use std::marker::PhantomData;

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

/// An enum whose variants are the values of a metric's label. Declare one with [`label!`](crate::label).
pub trait Label: Copy + 'static {
    const NAME: &'static str;
    const ALL: &'static [Self];

    fn label(self) -> &'static str;

    /// Its place in `ALL`.
    fn index(self) -> usize;
}

/// Declares an enum that is a [`Label`].
#[macro_export]
macro_rules! label {
    ($(#[$doc:meta])* $vis:vis enum $type:ident as $name:literal {
        $($(#[$variant_doc:meta])* $variant:ident = $value:literal,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis enum $type {
            $($(#[$variant_doc])* $variant,)+
        }

        impl $crate::Label for $type {
            const NAME: &'static str = $name;
            const ALL: &'static [Self] = &[$(Self::$variant),+];

            fn label(self) -> &'static str {
                match self {
                    $(Self::$variant => $value,)+
                }
            }

            fn index(self) -> usize {
                self as usize
            }
        }
    };
}

/// A counter for each value of a label. All are exported from the start, and counting takes no lock or lookup.
#[derive(Debug)]
pub struct Counters<L> {
    counters: Box<[Counter]>,
    label: PhantomData<L>,
}

impl<L: Label> Counters<L> {
    pub fn register(registry: &mut Registry, name: &str, help: &str) -> Self {
        let family = Family::<[(&str, &str); 1], Counter>::default();
        let counters = L::ALL.iter().map(|value| family.get_or_create_owned(&[(L::NAME, value.label())])).collect();
        registry.register(name, help, family);
        Self { counters, label: PhantomData }
    }

    pub fn count(&self, label: L) {
        self.add(label, 1);
    }

    pub fn add(&self, label: L, amount: usize) {
        if let Some(counter) = self.counters.get(label.index()) {
            counter.inc_by(amount as u64);
        }
    }
}
