//! A database's URL, as libpq's users write it. No error quotes it, since any part of a bad one may be the password.

use std::{
    error::Error,
    net::IpAddr,
    path::{self, PathBuf},
    time::Duration,
};

use cinnabar_os::Env;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};

use crate::tls::{Check, Tls};

const FORM: &str = "write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE";
const TERM: Duration = Duration::from_secs(15);
const POOL_SIZE: usize = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The parameters that name a file.
const FILES: [&str; 3] = ["sslrootcert", "sslcert", "sslkey"];

#[derive(Debug, thiserror::Error)]
#[error("the store's URL is not usable: {0}")]
pub struct BadAddress(pub(crate) String);

fn bad<T>(why: impl Into<String>) -> Result<T, BadAddress> {
    Err(BadAddress(why.into()))
}

#[derive(Clone)]
pub struct Address {
    /// The same database for any process, whatever its folder and environment.
    pub url: String,
    /// The password in each form that it could be seen in, longest first.
    pub secrets: Vec<String>,
    pub(crate) config: Config,
    pub(crate) tls: Tls,
    /// How long a host's leases outlast its last renewal.
    pub(crate) term: Duration,
    /// The most connections that a daemon opens for the store.
    pub(crate) pool_size: usize,
}

/// What follows the `?`, decoded.
struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn read(query: &str) -> Result<Self, BadAddress> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| match pair.split_once('=') {
            Some((name, value)) => Ok((decode(name), decode(value))),
            None => bad("each parameter after the ? needs the form NAME=VALUE"),
        });
        pairs.collect::<Result<_, _>>().map(Self)
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(own, _)| own == name)
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.0.extract_if(.., |(own, _)| own == name).last().map(|(_, value)| value)
    }

    fn number(&mut self, name: &str, most: u32) -> Result<Option<u32>, BadAddress> {
        match self.take(name).map(|text| text.parse()) {
            None => Ok(None),
            Some(Ok(number)) if (1..=most).contains(&number) => Ok(Some(number)),
            Some(_) => bad(format!("{name} must be a whole number from 1 to {most}")),
        }
    }

    /// Adds what libpq would find elsewhere, and makes the paths absolute.
    fn complete(&mut self, env: &Env, has_password: bool) -> Result<(), BadAddress> {
        let usual_roots = env.path("HOME").map(|home| home.join(".postgresql/root.crt")).filter(|file| file.exists());
        for (name, value) in [
            ("password", env.get("PGPASSWORD").filter(|_| !has_password)),
            ("sslmode", env.get("PGSSLMODE")),
            ("sslrootcert", env.get("PGSSLROOTCERT").or(usual_roots.as_ref().and_then(|file| file.to_str()))),
        ] {
            if let Some(value) = value.filter(|_| !self.has(name)) {
                self.0.push((name.to_owned(), value.to_owned()));
            }
        }
        for (name, file) in self.0.iter_mut().filter(|(name, file)| FILES.contains(&&name[..]) && file != "system") {
            *file = path::absolute(&*file).or_else(|_| bad(format!("{name} is empty")))?.display().to_string();
        }
        Ok(())
    }

    fn after(&self, start: &str) -> String {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let pairs = Vec::from_iter(self.0.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value))));
        if pairs.is_empty() { start.to_owned() } else { format!("{start}?{}", pairs.join("&")) }
    }
}

impl Address {
    /// `env` fills in for the password, `sslmode` and `sslrootcert`, and loses `PGPASSWORD` if that is used.
    pub fn parse(text: &str, env: &mut Env) -> Result<Self, BadAddress> {
        let text = text.trim();
        let is_ours = |scheme: &str| ["postgres", "postgresql"].contains(&&scheme.to_lowercase()[..]);
        let Some((_, rest)) = text.split_once("://").filter(|(scheme, _)| is_ours(scheme)) else { return bad(FORM) };
        let user = rest.rsplit_once('@').map_or("", |(user, _)| user);
        if user.contains(['@', '/', '?']) {
            return bad("in a user, a password or a parameter, write @ as %40, / as %2F and ? as %3F");
        }
        let (start, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (start, mut parameters) = (format!("postgres://{start}"), Parameters::read(query)?);
        let hides_names = parameters.has("password");
        let has_password = hides_names || user.contains(':');
        parameters.complete(env, has_password)?;
        if !has_password {
            env.remove("PGPASSWORD");
        }

        let whole = parameters.after(&start);
        let mode = parameters.take("sslmode");
        let [roots, certificate, key] = FILES.map(|name| parameters.take(name).map(PathBuf::from));
        let term =
            parameters.number("lease_seconds", 3600)?.map_or(TERM, |seconds| Duration::from_secs(seconds.into()));
        let pool_size = parameters.number("pool_size", 100)?.map_or(POOL_SIZE, |size| size as usize);
        let mut config = parameters.after(&start).parse::<Config>().or_else(|error| {
            // What follows a stray & in a password reads as a parameter's name.
            let cause =
                error.source().filter(|_| !hides_names).map_or("a part of it is wrong".into(), ToString::to_string);
            bad(format!("{cause}; {FORM}"))
        })?;
        if config.get_hosts().is_empty() {
            return bad(format!("it names no host; {FORM}"));
        }
        let (mode, check) =
            security(mode.as_deref(), roots.as_ref().map(|roots| roots.as_os_str() == "system"), &config)?;
        config.ssl_mode(mode);
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config.application_name(config.get_application_name().unwrap_or("cinnabar").to_owned());
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return bad("sslcert and sslkey go together"),
        };
        let tls = Tls { check, roots: roots.filter(|roots| roots.as_os_str() != "system"), identity };

        // A password may be too short to mask on its own, so each longer text that holds it is listed first.
        let password = config.get_password().map(|password| String::from_utf8_lossy(password).into_owned());
        let secrets = password.map(|password| {
            let encoded = user.split_once(':').map(|(_, encoded)| [format!("{user}@"), encoded.to_owned()]);
            [text.to_owned(), whole.clone()]
                .into_iter()
                .chain(encoded.into_iter().flatten())
                .chain([password])
                .collect()
        });
        Ok(Self { url: whole, secrets: secrets.unwrap_or_default(), config, tls, term, pool_size })
    }

    /// Which database this is, for people: `postgres://ada@db:5432/work`.
    pub fn place(&self) -> String {
        let (config, ports) = (&self.config, self.config.get_ports());
        let hosts = config.get_hosts().iter().enumerate().map(|(index, host)| {
            let port = ports.get(index).or(ports.first()).unwrap_or(&5432);
            match host {
                Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(folder) => format!("[{}]:{port}", folder.display()),
            }
        });
        let user = config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        format!("postgres://{user}{}/{}", Vec::from_iter(hosts).join(","), config.get_dbname().unwrap_or_default())
    }
}

/// As libpq has it, but that the default for another machine is `verify-full`. `system_roots` is absent if none are named.
fn security(mode: Option<&str>, system_roots: Option<bool>, config: &Config) -> Result<(SslMode, Check), BadAddress> {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    };
    let is_local = config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
    let default = if is_local && system_roots != Some(true) { "prefer" } else { "verify-full" };
    let has_no_network = config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
    let security = match (&mode.unwrap_or(default).to_lowercase()[..], system_roots) {
        ("disable", _) => (SslMode::Disable, Check::Nothing),
        ("verify-full", _) => (SslMode::Require, Check::Name),
        ("allow" | "prefer" | "require" | "verify-ca", Some(true)) => {
            return bad(
                "sslrootcert=system needs sslmode=verify-full, since anyone can get a certificate from those roots",
            );
        }
        ("allow" | "prefer", _) => (SslMode::Prefer, Check::Nothing),
        ("require", None) => (SslMode::Require, Check::Nothing),
        ("require" | "verify-ca", Some(false)) => (SslMode::Require, Check::Issuer),
        ("verify-ca", None) => return bad("sslmode=verify-ca needs sslrootcert=FILE"),
        _ => return bad("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
    };
    Ok(if has_no_network && config.get_hostaddrs().is_empty() { (SslMode::Disable, Check::Nothing) } else { security })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Address, BadAddress> {
        Address::parse(text, &mut Env::default())
    }

    #[test]
    fn another_machine_must_prove_its_name_unless_the_url_says_otherwise() {
        for (rest, mode, check) in [
            ("db.example/a", SslMode::Require, Check::Name),
            ("localhost,db.example/a", SslMode::Require, Check::Name),
            ("localhost/a?hostaddr=192.0.2.1", SslMode::Require, Check::Name),
            ("localhost/a?sslrootcert=system", SslMode::Require, Check::Name),
            ("localhost/a", SslMode::Prefer, Check::Nothing),
            ("[::1]:6000/a", SslMode::Prefer, Check::Nothing),
            ("/a?host=/run/postgresql&sslmode=require", SslMode::Disable, Check::Nothing),
            ("db.example/a?sslmode=disable", SslMode::Disable, Check::Nothing),
            ("db.example/a?sslmode=require", SslMode::Require, Check::Nothing),
            ("db.example/a?sslmode=require&sslrootcert=ca.pem", SslMode::Require, Check::Issuer),
        ] {
            let address = parse(&format!("PostgreSQL://{rest}\r\n")).unwrap();
            assert_eq!((address.config.get_ssl_mode(), address.tls.check), (mode, check), "{rest}");
        }
    }

    #[test]
    fn the_whole_url_needs_no_environment() {
        let mut env = Env::from_iter([("PGPASSWORD", "a&b@c d"), ("PGSSLROOTCERT", "ca.pem")]);
        let first = Address::parse("postgres://ada@db/work?lease_seconds=2", &mut env).unwrap();
        let second = parse(&first.url).unwrap();
        assert_eq!((env.get("PGPASSWORD"), second.config.get_password()), (None, Some(&b"a&b@c d"[..])));
        assert_eq!((second.term.as_secs(), second.place()), (2, "postgres://ada@db:5432/work".into()));
        assert_eq!(second.tls.roots, Some(path::absolute("ca.pem").unwrap()));
    }

    #[test]
    fn no_mistake_shows_any_part_of_the_password() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..2000 {
            let marks = ["@", "/", "?", "&", "=", ":", "#", "%", ",", " ", "[", ""];
            let password = String::from_iter((0..3).flat_map(|_| ["zq", marks[random.usize(..marks.len())]]));
            for text in [
                format!("postgres://ada:{password}@db/work"),
                format!("postgres://db/work?password={password}"),
                format!("mysql://ada:{password}@db/work"),
                format!("host=db password={password}"),
            ] {
                let shown = parse(&text).map_or_else(|error| error.to_string(), |address| address.place());
                assert!(!shown.contains("zq"), "{text} shows {shown}");
            }
        }
    }
}
