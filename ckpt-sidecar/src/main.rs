fn main() -> std::process::ExitCode {
    decent_ckpt::main()
}
