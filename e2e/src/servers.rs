//! Real servers on a site's login node, for its operator to fetch from.

use crate::{Lab, repo, until};
use std::{fs, path::PathBuf};

impl Lab {
    /// MinIO at 127.0.0.1:9000, with the user `decent` and the password `decentsched`. Returns its one
    /// bucket's directory.
    pub fn start_s3(&self, site: &str, bucket: &str) -> PathBuf {
        let (dir, minio) =
            (self.dir.join(site).join("s3").join(bucket), repo().join(".tools/s3/bin/minio"));
        fs::create_dir_all(&dir).unwrap();
        let server = "MINIO_ROOT_USER=decent MINIO_ROOT_PASSWORD=decentsched MINIO_UPDATE=off MINIO_BROWSER=off";
        self.shell(site, &format!("{server} setsid -f {} server --address 127.0.0.1:9000 ~/../s3 &>~/../s3.log </dev/null", minio.display()));
        until("S3", || self.try_shell(site, "grep -q ^API ~/../s3.log").is_ok());
        dir
    }

    /// nginx at https://localhost:4443, and at the site's address. It serves `files` in the directory that is
    /// returned, which also holds `ca.pem` and `access.log`. What is below `slow/` comes at 4 MB/s.
    pub fn start_web(&self, site: &str) -> PathBuf {
        let dir = self.dir.join(site).join("web");
        fs::create_dir_all(dir.join("files/slow")).unwrap();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path temp;"))
            .concat();
        let settings = format!(
            "user root; pid pid; events {{}} http {{ {temporary} log_format brief '$uri $status $body_bytes_sent'; access_log access.log brief;
            server {{ listen 4443 ssl; ssl_protocols TLSv1.3; ssl_certificate server.pem; ssl_certificate_key server.key; root files;
            location /slow/ {{ limit_rate 4m; }} }} }}"
        );
        fs::write(dir.join("nginx.conf"), settings).unwrap();
        let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let names =
            format!("subjectAltName=DNS:localhost,IP:10.77.0.{}", site.as_bytes()[0] - b'a' + 1);
        self.shell(site, &format!(
            "cd {}; [[ -e ca.pem ]] || {{ {make} -subj /CN=ca -keyout ca.key -out ca.pem
            {make} -subj /CN=web -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext {names} -keyout server.key -out server.pem; }}
            {}/.tools/servers/usr/sbin/nginx -p $PWD -e error.log -c nginx.conf &>/dev/null </dev/null", dir.display(), repo().display()));
        dir
    }

    /// The bytes that a site has sent to the others.
    pub fn bytes_sent(&self, site: &str) -> u64 {
        self.shell(site, "awk '$1 == \"eth0:\" { print $10 }' /proc/net/dev")
            .trim()
            .parse()
            .unwrap()
    }
}
