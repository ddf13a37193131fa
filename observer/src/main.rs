fn main() -> std::process::ExitCode {
    jvmscope::main()
}
