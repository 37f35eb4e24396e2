#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    fngate::sys::huge_pages::ban();
    fngate::cli::main()
}
