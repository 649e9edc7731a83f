package webhook

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"

	"code.dny.dev/ssrf"
)

// Loopback is what to allow when every caller is on this machine already.
var Loopback = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}

var errForbiddenAddress = errors.New("the address is not public; allow it with --webhook-allow CIDR")

// A guard keeps whoever may configure a queue from reaching the network behind timerd.
type guard struct {
	public  *ssrf.Guardian
	allowed []netip.Prefix
}

func newGuard(allowed []netip.Prefix) guard { return guard{ssrf.New(), allowed} }

// check is a dialer's Control. It sees the address itself, so a name that resolves differently later gains nothing.
func (g guard) check(_, address string, _ syscall.RawConn) error {
	to, err := netip.ParseAddrPort(address)
	ip := to.Addr().Unmap().WithZone("")
	if err == nil && (g.public.SafeAddr(ip) == nil || slices.ContainsFunc(g.allowed, func(p netip.Prefix) bool { return p.Contains(ip) })) {
		return nil
	}
	return errForbiddenAddress
}
