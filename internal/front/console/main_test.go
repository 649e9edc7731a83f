package console_test

import (
	"flag"
	"testing"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the browser's cases mostly wait for the page to poll
	m.Run()
}
