//! The names of this host's users.

use nix::unistd::User;

/// Returns the number itself for a user who has no name.
pub fn name(uid: u32) -> String {
    User::from_uid(uid.into()).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}
