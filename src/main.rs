fn main() {
    std::process::exit(pathward::cli::main())
}
