//! Verdicts alone: nothing here runs a command.

mod mangled;
mod private;

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use cinnabar_protocol::Mode::{self, *};
use cinnabar_session::Rule;

use super::{Guard, Verdict, Zones};
use crate::Access;

/// A project with `src/a.rs`, `secret/key` and a link `out` to the sibling folder `other`.
struct World {
    _folder: tempfile::TempDir,
    project: PathBuf,
    guard: Guard,
}

/// A rule starts with `+` to allow, `?` to ask or `-` to deny.
fn world(mode: Mode, rules: &[&str]) -> World {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let project = root.join("project");
    for file in ["project/src/a.rs", "project/secret/key", "project/.git/config", "other/file", "home/notes/n"] {
        fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        fs::write(root.join(file), "").unwrap();
    }
    symlink(root.join("other"), project.join("out")).unwrap();
    symlink(root.join("other/absent"), project.join("dangling")).unwrap();
    let zones = Zones {
        project: project.clone(),
        home: Some(root.join("home")),
        scratch: root.join("scratch"),
        plan: root.join("plan.md"),
        ..Zones::default()
    };
    let list = |sign| {
        Vec::from_iter(
            rules.iter().filter_map(|rule| rule.strip_prefix(sign)).map(|rule| Rule::parse(rule, "test").unwrap()),
        )
    };
    World { _folder: folder, project, guard: Guard::new(mode, zones, &list('+'), &list('?'), &list('-')).unwrap() }
}

impl World {
    fn judge(&self, call: &str) -> Verdict {
        let path = |typed| cinnabar_os::path::expand(typed, &self.project, self.guard.zones.home.as_deref());
        match call.split_once(' ') {
            Some(("Read", typed)) => self.guard.judge("Read", &Access::Read(path(typed))),
            Some(("Edit", typed)) => self.guard.judge("Edit", &Access::Write(path(typed))),
            Some(("WebFetch", url)) => self.guard.judge("WebFetch", &Access::Fetch(url.parse().unwrap())),
            Some(("Skill", name)) => self.guard.judge("Skill", &Access::Skill(name.into())),
            _ => self.guard.judge(
                "Bash",
                &Access::Shell {
                    command: call.into(),
                    folder: self.project.clone(),
                    more: crate::sandbox::More::default(),
                },
            ),
        }
    }

    /// Each call starts with its expected verdict, signed as rules are.
    #[track_caller]
    fn check(&self, calls: &[&str]) {
        let sign = |verdict: &Verdict| match verdict {
            Verdict::Allow => "+",
            Verdict::Ask { .. } => "?",
            Verdict::Deny { .. } => "-",
        };
        let judged = calls.iter().map(|call| (call, self.judge(&call[1..])));
        let wrong: Vec<_> = judged.filter(|(call, verdict)| !call.starts_with(sign(verdict))).collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
    }
}

/// Ways to run `CMD` beside, or inside, an allowed listing.
const JOINS: &[&str] = &[
    "ls; CMD",
    "ls && CMD",
    "ls || CMD",
    "ls | CMD",
    "ls |& CMD",
    "ls & CMD",
    "ls\nCMD",
    "ls $(CMD)",
    "ls \"a $(CMD)\"",
    "ls `CMD`",
    "ls <(CMD)",
    "ls > >(CMD)",
    "ls ${x:-$(CMD)}",
    "ls $((1 + $(CMD)))",
    "ls <<< $(CMD)",
    "ls <<END\n$(CMD)\nEND",
    "x=$(CMD) ls",
    "cd src && CMD",
    "(ls; { CMD; })",
    "if ls; then ls; else CMD; fi",
    "for f in a; do CMD; done",
    "while CMD; do ls; done",
    "case a in a) CMD;; esac",
    "[[ -n $(CMD) ]]",
    "ls() { CMD; }; ls",
    "! time CMD",
    "bash -ec 'ls; CMD'",
    "eval CMD",
    "env -i A=b nice CMD",
    "ls | xargs CMD",
];

#[test]
fn every_command_in_a_line_is_judged_and_the_strictest_answer_wins() {
    let (listing, denying) = (world(Default, &["+Bash(ls *)"]), world(Sovereign, &["-Bash(touch *)"]));
    for join in JOINS {
        listing.check(&[&format!("?{}", join.replace("CMD", "touch marker"))]);
        denying.check(&[
            &format!("-{}", join.replace("CMD", "touch marker")),
            &format!("+{}", join.replace("CMD", "pwd")),
        ]);
    }
}

#[test]
fn however_deep_a_command_is_buried_it_is_never_allowed() {
    let denying = world(Flow, &["+Bash", "-Bash(touch *)"]);
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let unquoted: Vec<_> =
            JOINS.iter().filter(|join| !join.contains(['\'', '`', '\n']) && !join.starts_with("eval")).collect();
        let line =
            (0..rng.usize(2..5)).fold("CMD".to_owned(), |line, _| line.replace("CMD", rng.choice(&unquoted).unwrap()));
        assert_ne!(denying.judge(&line.replace("CMD", "touch marker")), Verdict::Allow, "seed {seed}: {line}");
    }
}

#[test]
fn a_line_that_cannot_be_followed_asks_or_is_refused() {
    let deep = [("$(", ")"), ("(", ")"), ("{ ", "; }"), ("if ls; then ", "; fi"), ("${a:-", "}"), ("! ", "")];
    let deep = deep.map(|(open, close)| format!("{}touch{}", open.repeat(50_000), close.repeat(50_000)));
    for line in ["ls 'open", "if ls", "$CMD x", "t*ch x", "{touch,x}", "ls | sh", "eval $x"]
        .into_iter()
        .chain(deep.iter().map(|line| &line[..]))
    {
        world(Default, &[]).check(&[&format!("?{line}")]);
        world(Flow, &[]).check(&[&format!("?{line}")]);
        world(Sovereign, &["-Bash(touch *)"]).check(&[&format!("-{line}")]);
        world(Sovereign, &[]).check(&[&format!("+{line}")]);
    }
}

#[test]
fn only_commands_that_read_the_project_pass_by_default() {
    let world = world(Default, &[]);
    world.check(&[
        "+ls -la",
        "+cat src/*.rs | head -n 3 2>/dev/null",
        "+cd src && grep -rn '/api/' . 2>&1",
        "+git status",
    ]);
    world.check(&[
        "+sed -n 1,9p src/a.rs",
        "+find . -name '*.rs'",
        "+echo 'a; touch b' # c",
        "+cat <<'E'\n$(touch x)\nE",
    ]);
    world.check(&[
        "?echo a > b",
        "?echo a >& b",
        "?cat out/file",
        "?cat o*/file",
        "?cat ~/notes/n",
        "?cat < ../other/file",
    ]);
    world.check(&[
        "?cd out && ls",
        "?cat $F",
        "?PATH=. ls",
        "?PATH=.; ls",
        "?./ls",
        "?sort -ro x y",
        "?sort --out=x y",
    ]);
    world.check(&[
        "?find . -delete",
        "?sed -n 1wx y",
        "?git diff --output=x",
        "?git -c a=b log",
        "?git branch new",
        "?uniq a b",
    ]);
    world.check(&[
        "?for PATH in .; do ls; done",
        "?test -v 'a[$(x)]'",
        "?cat < /dev/tcp/example.invalid/80",
        "?grep --file=out/file x",
    ]);
    fs::write(world.project.join("--pre=sh"), "").unwrap();
    world.check(&["?rg x *"]);
}

#[test]
fn git_asks_where_the_repository_could_make_it_run_something() {
    let world = world(Default, &[]);
    let config = |text| fs::write(world.project.join(".git/config"), text).unwrap();
    config("[core]\n\tbare = false\n[remote \"origin\"]\n\turl = x\n");
    world.check(&["+git diff"]);
    for hostile in
        ["[core]\nFSMonitor = x\n", "[core] fsmonitor = x\n", "[diff \"a\"]\ntextconv = x\n", "[include]\npath = x\n"]
    {
        config(hostile);
        world.check(&["?git status"]);
    }
    config("");
    fs::write(world.project.join("src/HEAD"), "").unwrap();
    world.check(&["+git log", "?cd src && git log"]);
}

#[test]
fn rules_and_asks_use_the_resolved_target() {
    let world = world(Implement, &["+Edit(out/../project/**)", "-Read(secret/**)", "?Edit(*.lock)"]);
    world.check(&[
        "+Edit src/new/b.rs",
        "?Edit out/new",
        "?Edit dangling",
        "?Edit absent/../../other/new",
        "?Edit src/x.lock",
    ]);
    let Verdict::Ask { reason, .. } = world.judge("Edit out/new") else { unreachable!() };
    assert!(reason.ends_with("/other/new is outside the project"), "{reason}");
    symlink("secret", world.project.join("alias")).unwrap();
    world.check(&[
        "-Read secret/key",
        "-Read alias/key",
        "-cat alias/k*",
        "-cd src; cat ../secret/key",
        "?grep -r x .",
    ]);
}

#[test]
fn each_mode_does_what_its_row_says() {
    let calls = [
        "Edit src/a.rs",
        "Edit out/file",
        "Edit .git/config",
        "Read out/file",
        "ls",
        "make",
        "git push",
        "WebFetch https://a.example/",
    ];
    let rows = [
        (Default, "????+???"),
        (DontAsk, "----+---"),
        (Implement, "+??++???"),
        (Flow, "+??+++?+"),
        (Sovereign, "++++++++"),
        (Apollo, "---++--?"),
    ];
    for (mode, signs) in rows {
        let expected: Vec<String> = signs.chars().zip(calls).map(|(sign, call)| format!("{sign}{call}")).collect();
        world(mode, &[]).check(&expected.iter().map(String::as_str).collect::<Vec<_>>());
    }
    world(Apollo, &["+Edit", "+Bash"]).check(&["+Edit ../plan.md", "-Edit src/a.rs", "-make", "-ls > x"]);
    world(Sovereign, &["?Bash(make)", "-Edit(src)"]).check(&[
        "+make",
        "-Edit src/a.rs",
        "-rm src/a.rs",
        "-echo > src/b",
    ]);
}

#[test]
fn flow_asks_before_what_reaches_beyond_the_project() {
    let world = world(Flow, &["+Bash(git push origin topic)"]);
    world.check(&[
        "+cargo test && rm -rf target",
        "+git commit -am push",
        "+cp out/file .",
        "+git push origin topic",
        "+ls deploy",
    ]);
    world.check(&[
        "?sudo ls",
        "?git -C src push",
        "?git reset --hard",
        "?npm publish",
        "?npm run deploy",
        "?git config a.b c",
    ]);
    world.check(&[
        "?rm -r out/",
        "?cd .. && rm -r other",
        "?rm \"$x\"",
        "?echo > ~/notes/n",
        "?cp x .git/hooks/y",
        "+make > ../new.log",
    ]);
}

#[test]
fn settings_ask_whatever_the_allow_rules_say() {
    let world = world(Flow, &["+Edit", "+Bash"]);
    world.check(&[
        "?Edit .cinnabar/settings.local.json",
        "?Edit .mcp.json",
        "?Edit .GIT/hooks/x",
        "?tee .claude/settings.json",
    ]);
    world.check(&["+Edit .cinnabar/skills/a/SKILL.md", "+Edit .gitignore"]);
}

#[test]
fn each_form_of_rule_covers_what_it_says() {
    let rules = [
        "+bash(make)",
        "+Bash(npm test:*)",
        "+Bash(say 'a  b')",
        "+Bash(git *)",
        "-Bash(git push *)",
        "+Read(~/notes/**)",
        "+WebFetch(domain:*.Example.com)",
        "-Skill(ship*)",
    ];
    let world = world(Default, &rules);
    world.check(&[
        "+make",
        "?make install",
        "+npm test",
        "+npm  'test' -- a",
        "?npm tester",
        "?A=b npm test",
        "+say \"a  b\"",
    ]);
    world.check(&[
        "+git add $F",
        "-git push",
        "-/usr/bin/git -C . pu\\sh x",
        "?git $VERB",
        "+Read ~/notes/n",
        "?Read ~/other",
    ]);
    world.check(&[
        "+WebFetch https://a.b.example.com./x",
        "?WebFetch https://example.com.evil.test/",
        "-Skill Shipit",
        "+Skill other",
    ]);
}

#[test]
fn a_grant_allows_the_call_that_it_was_offered_for() {
    for call in ["make 'a b' && cargo test", "Edit src/a.rs", "Read out/[x]", "WebFetch https://a.example/"] {
        let mut world = world(Default, &[]);
        let Verdict::Ask { grants, .. } = world.judge(call) else { panic!("{call}") };
        let grants: Vec<Rule> = grants.iter().map(|rule| Rule::parse(rule, "test").unwrap()).collect();
        world.guard = Guard::new(Default, world.guard.zones.clone(), &grants, &[], &[]).unwrap();
        world.check(&[&format!("+{call}"), "?make other", "?Edit out/file"]);
    }
}

#[test]
fn no_reading_command_can_set_a_variable_or_follow_a_link_out() {
    let world = world(Default, &[]);
    world.check(&[
        "?echo {PATH}>/dev/null; ls",
        "?echo {a['$(touch x)']}>/dev/null",
        "?printf %n PATH; ls",
        "?diff -N . src",
    ]);
    world.check(&["+diff src/a.rs secret/key", "?( (touch x) )", "?((touch x) | (cat))", "?echo $((touch x); (ls))"]);
}

#[test]
fn everyday_documents_are_understood_and_cannot_hide_a_command() {
    let commit = |body: &str| format!("git commit -m \"$(cat <<'EOF'\n{body}\nEOF\n)\"");
    world(Default, &["+Bash(git *)"])
        .check(&[&format!("+{}", commit("It's fine\n\n1) a")), &format!("?{}", commit("a\nEOF\ntouch x"))]);
    let script = format!("{}{}", "$(function(){ ".repeat(20), "${a} ".repeat(300));
    world(Flow, &[]).check(&[&format!("+cat > h.js <<'E'\n{script}\nE")]);
}

#[test]
fn a_line_built_to_be_slow_or_deep_gets_a_verdict() {
    let world = world(Default, &[]);
    (0..8).for_each(|link| symlink(".", world.project.join(format!("l{link}"))).unwrap());
    let nested = |open: &str, close: &str, depth| format!("?ls {}a{}", open.repeat(depth), close.repeat(depth));
    world.check(&[
        "?ls */*/*/*/*/*/*/*/*/zz",
        &format!("?env {}true", "eval env ".repeat(40)),
        &format!("?[[ {}a ]]", "! ".repeat(15_000)),
    ]);
    world.check(&[
        &nested("$(", ")", 1900),
        &nested("\"${a:-", "}\"", 1900),
        &nested("$((", "))", 49),
        &nested("$(", "", 7),
    ]);
}

#[test]
fn flow_asks_where_it_cannot_tell_what_is_destroyed() {
    let world = world(Flow, &[]);
    world.check(&[
        "?echo > \"$HOME/x\"",
        "?ls | xargs rm",
        "?cd out; find -delete",
        "?git checkout -- .",
        "?git restore .",
        "?git restore --staged --worktree a",
        "?git checkout HEAD .git",
        "?git checkout -B main HEAD~1",
        "?git rm -f a",
        "?git worktree remove --force w",
        "?git remote set-url origin x",
        "?git config --unset a.b",
        "?pnpm --filter web run deploy",
        "?uv run git push",
        "?perl -pi -e s/a/b/ /etc/passwd",
        "?sort -o /etc/passwd a",
        "+git checkout a-branch",
        "+uv run pytest",
    ]);
    world.check(&[
        "+make > logs/$name",
        "+find . -name '*.o' -delete",
        "+git restore --staged a",
        "+git checkout -b x",
        "?rm .git/$x",
    ]);
}

#[test]
fn emptying_the_project_asks_since_its_history_would_go() {
    world(Flow, &[]).check(&[
        "?find . -delete",
        "?find -type f -exec rm {} +",
        "?find . ! -name '*.rs' -delete",
        "?rm -rf ../project",
        "?cd src && rm -fr ..",
        "+find src -delete",
        "+rm -rf src s*",
    ]);
    world(Sovereign, &[]).check(&["+find . -delete"]);
}

#[test]
fn a_deny_rule_holds_for_a_command_that_names_the_folder_around_it() {
    let world = world(Flow, &["-Read(key)", "-Edit(src/a.rs)"]);
    world.check(&[
        "-rm -rf ./*",
        "-mv src other",
        "?grep -r word .",
        "-cd secret; cat $PWD/key",
        "+rm -r built",
        "+grep word src/a.rs",
    ]);
}
