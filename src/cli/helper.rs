//! `pathward helper`, which the guard starts for itself.

use super::output::Exit;
use crate::helper::{bind, replay};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = [replay::JOB, bind::JOB])]
    job: String,
}

pub fn run(args: Args) -> Exit {
    if args.job == replay::JOB { replay::main() } else { bind::main() }?;
    Ok(0)
}
