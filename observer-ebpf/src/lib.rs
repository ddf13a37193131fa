//! The layouts that the kernel programs and user space share.
//!
//! Both sides are built from one commit, so nothing here is a stable format.

#![no_std]

pub mod allocation;
pub mod blocker;
pub mod native;
pub mod record;
pub mod spec;
pub mod spot_check;
pub mod state;
pub mod thinning;
pub mod walk;
