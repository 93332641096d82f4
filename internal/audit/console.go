package audit

import (
	"context"
	"net/http"
)

// consolePages would each show something of the installation to one who is signed in.
var consolePages = []string{"/requests", "/receipts"}

// consoleRefuses asks the console for its data as someone who has not signed in.
func (a *auditor) consoleRefuses(ctx context.Context, f *findings, who, token string) {
	signIn := []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusSeeOther, http.StatusFound}
	for _, page := range consolePages {
		a.refuse(ctx, f, a.console(), attempt{what: page + " to " + who, method: http.MethodGet, path: page, token: token, want: signIn})
	}
}

func (a *auditor) consoleNeedsSignIn(ctx context.Context, f *findings) {
	a.consoleRefuses(ctx, f, "a visitor who has not signed in", "")
	elsewhere := map[string]string{"Origin": "https://" + foreignHost, "Sec-Fetch-Site": "cross-site"}
	a.refuse(ctx, f, a.console(), attempt{what: "a form sent by another site", path: "/", header: elsewhere, body: "{}", want: forbidden})
}
