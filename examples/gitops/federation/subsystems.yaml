# Every cluster, as the other sites see it. Each ca is what `decent-operator identity` prints at that site.
apiVersion: decentsched.io/v1alpha1
kind: Subsystem
metadata: {name: hawk}
spec:
  peer:
    site: a
    address: a.example.org:7443
    ca: |
      -----BEGIN CERTIFICATE-----
      MIIBiTCCAS+gAwIBAgIUDJ9StoICT2TVbpA54owgbSnD/NQwCgYIKoZIzj0EAwIw
      GTEXMBUGA1UEAwwORXhhbXBsZSBzaXRlIGEwIBcNMjcwMTA0MTY1NjMwWhgPMjA1
      NjEyMjcxNjU2MzBaMBkxFzAVBgNVBAMMDkV4YW1wbGUgc2l0ZSBhMFkwEwYHKoZI
      zj0CAQYIKoZIzj0DAQcDQgAEL91wlXbS8WHJH68w3xfPRvGnvFhUjuOkr4W6x2h1
      s+X/YLk4fzSCzlIecxGSQKUQocHTTCaH4nvwJjXS9JRphKNTMFEwHQYDVR0OBBYE
      FF6r10zfopVQk99ssoZJhayV7+oYMB8GA1UdIwQYMBaAFF6r10zfopVQk99ssoZJ
      hayV7+oYMA8GA1UdEwEB/wQFMAMBAf8wCgYIKoZIzj0EAwIDSAAwRQIgU7K2hWJy
      T0GCTZjPR0nwnajCCBvrVtGpd7bOwQ9zm6kCIQCW9BWZ36POGt9OZvnaL+ZcdNef
      1z8PJs/OMKPPKFLOxA==
      -----END CERTIFICATE-----
---
apiVersion: decentsched.io/v1alpha1
kind: Subsystem
metadata: {name: owl}
spec:
  peer:
    site: b
    address: b.example.org:7443
    ca: |
      -----BEGIN CERTIFICATE-----
      MIIBiDCCAS+gAwIBAgIUYOrf1fckgke7Cm1Gu/Thg0UBgmkwCgYIKoZIzj0EAwIw
      GTEXMBUGA1UEAwwORXhhbXBsZSBzaXRlIGIwIBcNMjcwMTA0MTY1NjMwWhgPMjA1
      NjEyMjcxNjU2MzBaMBkxFzAVBgNVBAMMDkV4YW1wbGUgc2l0ZSBiMFkwEwYHKoZI
      zj0CAQYIKoZIzj0DAQcDQgAEM5955EygHM3XHtfwLZmb/8fD34Dsvgrz1fg+RDEp
      3CsHbu2Rqei0QFsGhPwQ+/poPTgO/lf+4BME79fn0KjMNaNTMFEwHQYDVR0OBBYE
      FOy+3AprTRkz5s/eNvVis2KU8HeeMB8GA1UdIwQYMBaAFOy+3AprTRkz5s/eNvVi
      s2KU8HeeMA8GA1UdEwEB/wQFMAMBAf8wCgYIKoZIzj0EAwIDRwAwRAIgEAU/lErO
      EltHzisJLhAhukwz3+dBH9VG2YwdO08OGDgCIGmSDJE4mxSsOYe5LcwljFrJCuiu
      u4xJfhC1bRiYQ2GS
      -----END CERTIFICATE-----
---
apiVersion: decentsched.io/v1alpha1
kind: Subsystem
metadata: {name: wren}
spec:
  peer:
    site: c
    address: c.example.org:7443
    ca: |
      -----BEGIN CERTIFICATE-----
      MIIBiTCCAS+gAwIBAgIUBtYUXQF5KYgJeLO1UXDuPP0Ow8UwCgYIKoZIzj0EAwIw
      GTEXMBUGA1UEAwwORXhhbXBsZSBzaXRlIGMwIBcNMjcwMTA0MTY1NjMwWhgPMjA1
      NjEyMjcxNjU2MzBaMBkxFzAVBgNVBAMMDkV4YW1wbGUgc2l0ZSBjMFkwEwYHKoZI
      zj0CAQYIKoZIzj0DAQcDQgAEMgrqPiJiNIc53MNjSOw+uGwFJTjkrhL9MhxI4r0b
      ZMUQHJpsTdq5Ae/vdYVnhT0txMCm2lgF1iltgjhe3/ITraNTMFEwHQYDVR0OBBYE
      FFzDST6C6TDWNApojEbKFhyeeKbFMB8GA1UdIwQYMBaAFFzDST6C6TDWNApojEbK
      FhyeeKbFMA8GA1UdEwEB/wQFMAMBAf8wCgYIKoZIzj0EAwIDSAAwRQIhAPqRFCC6
      PdjSoFh7x3cIBz9x06KUBi6X4Eflle2CHcF0AiBMLGKvLq1JjbkpNE/TQJUDMqr5
      O6jjOCcj34wTP0fUDg==
      -----END CERTIFICATE-----
