fn main() {
    // Without this, `sqlx::migrate!` is not re-expanded when a migration file is added.
    println!("cargo:rerun-if-changed=migrations");
}
