//! `pathward helper`, which the guard starts for itself.

use super::output::Exit;
use crate::helper::{bind, replay, warm};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = [replay::JOB, bind::JOB, warm::JOB])]
    job: String,
}

pub fn run(args: Args) -> Exit {
    match args.job.as_str() {
        replay::JOB => replay::main()?,
        bind::JOB => bind::main()?,
        _ => warm::main()?,
    }
    Ok(0)
}
