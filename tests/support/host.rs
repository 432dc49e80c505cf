//! Another machine for a team: a world of its own, behind a link that a test can cut.

use std::process::{Child, Stdio};

use super::{Ran, World, wait_until};

pub struct Host {
    pub world: World,
    /// Its table for the manifest.
    pub table: String,
    /// Shell lines that work from either side.
    cut: String,
    mend: String,
    sshd: Option<Child>,
}

fn sh(world: &World, line: &str) -> String {
    Ran::from(world.command("sh").args(["-ec", line]).output().unwrap()).exits(0).out
}

impl Host {
    fn variables(world: &World) -> Vec<String> {
        std::os::unix::fs::symlink(&world.ensemble, world.base().join("bin/ensemble")).unwrap();
        world.env.iter().map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// Reached by a prefix that prints a banner first. A cut kills whatever is at work for the link.
    pub fn by_exec(name: &str, world: World) -> Host {
        let base = world.base().display().to_string();
        let variables = shlex::try_join(Host::variables(&world).iter().map(String::as_str)).unwrap();
        let link = world.program(
            "link",
            &format!(
                "echo $$ >{base}/link.$$; test -e {base}/cut && echo 'no route' >&2 && rm {base}/link.$$ && exit 1\n\
                      printf 'Welcome\\n{{ no newline'; env -i {variables} \"$@\"; status=$?; rm {base}/link.$$; exit $status"
            ),
        );
        let cut = format!(
            "touch {base}/cut; for pid in $(cat {base}/link.* 2>/dev/null); do rm -f {base}/link.$pid; \
             ps -o args= -p $pid | grep -q {base} && groups=\"$groups -$pid\"; done; /bin/kill -9 -- $groups 2>/dev/null || true"
        );
        Host {
            table: format!("[hosts.{name}]\nexec = [{link:?}]\n"),
            cut,
            mend: format!("rm {base}/cut"),
            world,
            sshd: None,
        }
    }

    /// A real sshd, in network and process namespaces of its own inside the lab. `home` gets an ssh that knows it.
    pub fn by_ssh(name: &str, world: World, home: &World) -> Host {
        static NUMBER: std::sync::atomic::AtomicU8 = std::sync::atomic::AtomicU8::new(1);
        assert!(std::env::var_os("LAB_WORK").is_some(), "these tests run only in the lab: scripts/test --real");
        let number = NUMBER.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let (base, ours, net) =
            (world.base().display().to_string(), home.base().display().to_string(), format!("10.77.{number}"));
        let variables: String = Host::variables(&world).iter().map(|variable| format!(" \"{variable}\"")).collect();
        let config = format!(
            "ListenAddress {net}.2\nHostKey {base}/host_key\nAuthorizedKeysFile {base}/authorized\nStrictModes no\nUsePAM no\n\
             PermitUserRC no\nPidFile none\nSetEnv{variables}\n"
        );
        std::fs::write(world.base().join("sshd_config"), config).unwrap();
        std::fs::write(world.home.join(".bashrc"), "echo Welcome; printf '{ no newline'; echo warning >&2\n").unwrap();
        sh(
            &world,
            &format!(
                "cd {ours}; test -e key || ssh-keygen -qt ed25519 -N '' -f key; cp key.pub {base}/authorized
                 ssh-keygen -qt ed25519 -N '' -f {base}/host_key; echo {net}.2 $(cat {base}/host_key.pub) >>known_hosts
                 printf 'Host {name}\\n HostName {net}.2\\n IdentityFile {ours}/key\\n UserKnownHostsFile {ours}/known_hosts\\n' >>ssh_config"
            ),
        );
        home.program("ssh", &format!("exec /usr/bin/ssh -F {ours}/ssh_config \"$@\""));
        let serve = format!(
            "mount -t tmpfs none /run; mkdir /run/sshd; touch {base}/apart; until ip address add {net}.2/24 dev far 2>/dev/null; do sleep 0.01; done
             ip link set far up; ip link set lo up; exec /usr/sbin/sshd -D -f {base}/sshd_config -E {base}/sshd.log"
        );
        let mut unshare = world.command("unshare");
        unshare
            .args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", &serve])
            .stdout(Stdio::null());
        let sshd = unshare.spawn().unwrap();
        wait_until("its namespaces are made", || world.base().join("apart").exists());
        sh(
            &world,
            &format!(
                "ip link add near{number} type veth peer name far netns {}; ip address add {net}.1/24 dev near{number}; ip link set near{number} up",
                sshd.id()
            ),
        );
        wait_until("sshd listens", || {
            std::fs::read_to_string(world.base().join("sshd.log")).is_ok_and(|log| log.contains("listening"))
        });
        let set = |state| {
            format!("ip link set far {state} 2>/dev/null || nsenter -t {} -n ip link set far {state}", sshd.id())
        };
        Host {
            table: format!("[hosts.{name}]\nssh = '{name}'\n"),
            cut: set("down"),
            mend: set("up"),
            world,
            sshd: Some(sshd),
        }
    }

    /// Has the lab's mock models answer on its loopback too.
    pub fn start_models(&self) {
        let (lab, log) = (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab"), std::env::var("LAB_LOG").unwrap());
        let pid = self.sshd.as_ref().unwrap().id();
        let start = |script, port| {
            format!(
                "python3 -B {lab}/{script}.py {port} {log} >/dev/null 2>&1 & until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.02; done"
            )
        };
        let both = format!("{}; {}", start("mock_anthropic", 8701), start("mock_openai_gemini", 8702));
        sh(
            &self.world,
            &format!("nsenter --net=/proc/{pid}/ns/net --pid=/proc/{pid}/ns/pid_for_children bash -c '{both}'"),
        );
    }

    pub fn cut(&self) {
        sh(&self.world, &self.cut);
    }

    pub fn mend(&self) {
        sh(&self.world, &self.mend);
    }

    /// Cuts the link once, just after the host's tmux has run a script that holds `word`.
    pub fn cut_after(&self, word: &str) {
        let (base, tmux) = (self.world.base().display().to_string(), sh(&World::new(), "command -v tmux"));
        let (tmux, cut) = (tmux.trim(), &self.cut);
        self.world.program(
            "tmux",
            &format!(
                "case \"$*\" in *source-file*) ;; *) exec {tmux} \"$@\";; esac\n\
                 script=$(cat); printf '%s\\n' \"$script\" | {tmux} \"$@\"; status=$?\n\
                 case \"$script\" in *{word}*) rm {base}/bin/tmux; {cut};; esac; exit $status"
            ),
        );
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.sshd.iter_mut().for_each(|sshd| _ = sshd.kill().and_then(|()| sshd.wait()));
    }
}
