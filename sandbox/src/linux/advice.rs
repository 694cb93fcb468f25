//! What an owner can do about a machine on which no sandbox can be made.

/// The settings that forbid a sandbox, each with the value that does so and the remedy.
const OBSTACLES: [(&str, &str, &str); 4] = [
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor allows user namespaces only to programs that have a profile. Install the Debian package, or run \
         `brownian doctor --apparmor | sudo tee /etc/apparmor.d/brownian` and then \
         `sudo apparmor_parser -r /etc/apparmor.d/brownian`",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "Allow user namespaces with `sudo sysctl kernel.unprivileged_userns_clone=1`",
    ),
    ("user/max_user_namespaces", "0", "Allow user namespaces with `sudo sysctl user.max_user_namespaces=1000`"),
    ("user/max_net_namespaces", "0", "Allow network namespaces with `sudo sysctl user.max_net_namespaces=1000`"),
];
const OTHERWISE: &str = "The sandbox needs user namespaces, seccomp and a /proc of its own, which a container or a \
    hardened service may forbid. In Docker, pass `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
    --security-opt systempaths=unconfined`";

pub fn explain(failure: &str) -> String {
    let read = |setting: &str| std::fs::read_to_string(format!("/proc/sys/{setting}")).unwrap_or_default();
    let obstacle = OBSTACLES.iter().find(|(setting, value, _)| read(setting).trim() == *value);
    format!("{failure}. {}", obstacle.map_or(OTHERWISE, |(.., remedy)| remedy))
}
