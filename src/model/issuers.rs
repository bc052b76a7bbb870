//! What the name of a certificate's issuer gives away.

/// Products that decrypt traffic and sign it again with a CA of their own.
const INSPECTING_PRODUCTS: &str = "zscaler, netskope, goskope, fortinet, fortigate, palo alto, forward trust, forcepoint, \
    websense, blue coat, bluecoat, cisco umbrella, sophos, sonicwall, watchguard, barracuda, check point, skyhigh, \
    mcafee web gateway, iboss, cato networks, cloudflare gateway, gateway ca, mitmproxy, squid, ssl inspection, \
    tls inspection, ssl decrypt";

const PUBLIC_AUTHORITIES: &str = "let's encrypt, digicert, sectigo, comodo, globalsign, go daddy, godaddy, geotrust, \
    rapidssl, thawte, entrust, zerossl, google trust services, amazon rsa, amazon ecdsa";

pub fn inspects_traffic(issuer: &str) -> bool {
    names_any(issuer, INSPECTING_PRODUCTS)
}

/// Let's Encrypt's staging CA is trusted nowhere.
pub fn is_public(issuer: &str) -> bool {
    names_any(issuer, PUBLIC_AUTHORITIES) && !issuer.contains("STAGING")
}

fn names_any(issuer: &str, names: &str) -> bool {
    let issuer = issuer.to_lowercase();
    names.split(", ").any(|name| issuer.contains(name))
}
