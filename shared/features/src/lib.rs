//! Has no code: selecting it beside one crate avoids a rebuild of the dependencies.
