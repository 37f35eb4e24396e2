//! `completions`: a script that teaches a shell the commands and flags.

use clap::CommandFactory;
use clap_complete::Shell;

use super::Error;
use super::args::Cli;
use super::terminal::print;

pub fn run(shell: Shell) -> Result<(), Error> {
    // Into memory first, because the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fngate", &mut script);
    print(|out| Ok(out.write_all(&script)?))
}
