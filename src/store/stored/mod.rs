//! The forms in which the model's types are stored as JSON. Their field names are released and never change, whatever
//! the model calls them. A new field needs a default, so that older files still open.

mod agent;
mod team;

pub use agent::{StoredProgress, StoredRecord};
pub use team::{StoredPhaseProgress, StoredTeamInfo};

/// Declares a stored type. The fields in braces are copied to and from the model's fields of the same name, or of the
/// name after `as`. Those after `with` are converted by hand.
macro_rules! stored {
    (
        $(#[$attribute:meta])*
        $stored:ident for $model:ty { $($(#[$field_attribute:meta])* $field:ident $(as $other:ident)?: $type:ty,)* }
        with { $($(#[$own_attribute:meta])* $own:ident: $own_type:ty,)* }
    ) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        pub struct $stored {
            $($(#[$field_attribute])* $field: $type,)*
            $($(#[$own_attribute])* $own: $own_type,)*
        }

        impl $stored {
            fn copy_from(model: &$model) -> Self {
                Self { $($field: stored!(@field model $field $($other)?).clone(),)* $($own: Default::default(),)* }
            }

            fn copy_into(self, mut model: $model) -> $model {
                $(stored!(@field model $field $($other)?) = self.$field;)*
                model
            }
        }
    };
    (@field $model:ident $field:ident) => { $model.$field };
    (@field $model:ident $field:ident $other:ident) => { $model.$other };
}
use stored;
