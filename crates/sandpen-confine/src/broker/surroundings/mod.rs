pub mod guest;
pub mod shared_temp;
