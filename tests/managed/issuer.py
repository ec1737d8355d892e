"""An OAuth token endpoint, whose signed tokens the broker verifies."""

import json
import time
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import parse_qs

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

SECRET = "a s3cret/+"
_LOGIN = "Basic " + b64encode(b"app:a%20s3cret%2F%2B").decode()
_OAUTH = "org.apache.kafka.common.security.oauthbearer"


def _text(data):
    return urlsafe_b64encode(data).rstrip(b"=").decode()


class Issuer:
    """A token lasts `seconds`. Its audience is the scope that was asked for, or the broker's."""

    def __init__(self, folder):
        self._key = rsa.generate_private_key(65537, 2048)
        modulus = _text(self._key.public_key().public_numbers().n.to_bytes(256))
        key = {"kty": "RSA", "kid": "1", "alg": "RS256", "use": "sig", "n": modulus, "e": "AQAB"}
        (folder / "keys.json").write_text(json.dumps({"keys": [key]}))
        self._keys_url = (folder / "keys.json").as_uri()
        self.jvm_option = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self._keys_url}"
        self.reset()

    def reset(self):
        self.seconds, self.issued, self.is_up = 3600, 0, True

    def broker_settings(self, listener):
        own = f"listener.name.{listener}"
        return {
            f"{own}.sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{own}.oauthbearer.sasl.jaas.config": f"{_OAUTH}.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";',
            f"{own}.oauthbearer.sasl.server.callback.handler.class": (
                f"{_OAUTH}.OAuthBearerValidatorCallbackHandler"
            ),
            # The broker then ends each connection when its token expires, as MSK's do.
            f"{own}.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "sasl.oauthbearer.jwks.endpoint.url": self._keys_url,
            "sasl.oauthbearer.expected.audience": "kafka",
            "sasl.oauthbearer.expected.issuer": "tests",
        }

    def answer(self, request):
        form = parse_qs(request.rfile.read(int(request.headers["Content-Length"])).decode())
        if not self.is_up:
            return 503, b""
        if request.headers["Authorization"] != _LOGIN:
            return 401, {"error": "invalid_client"}
        assert form["grant_type"] == ["client_credentials"]
        now, self.issued = int(time.time()), self.issued + 1
        claims = {"sub": "app", "iss": "tests", "aud": form.get("scope", "kafka"), "iat": now}
        claims |= {"exp": now + 1 + self.seconds, "jti": str(self.issued)}
        signed = ".".join(
            _text(json.dumps(p).encode()) for p in ({"alg": "RS256", "kid": "1"}, claims)
        )
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        return 200, {"access_token": f"{signed}.{_text(signature)}", "expires_in": self.seconds}
