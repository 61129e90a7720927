package portal

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"math"
	"net/http"
	"strings"
)

const defaultColor = "#2f5bd7"

type color [3]byte

var (
	white = color{255, 255, 255}
	// The backgrounds of portal.css that text has least contrast with.
	paper, night = color{0xf1, 0xf2, 0xf4}, color{0x23, 0x27, 0x2e}
)

func (c color) String() string { return "#" + hex.EncodeToString(c[:]) }

// luminance is as WCAG 2 defines it.
func (c color) luminance() (sum float64) {
	for i, weight := range []float64{0.2126, 0.7152, 0.0722} {
		if v := float64(c[i]) / 255; v <= 0.04045 {
			sum += weight * v / 12.92
		} else {
			sum += weight * math.Pow((v+0.055)/1.055, 2.4)
		}
	}
	return sum
}

func contrast(a, b color) float64 {
	x, y := a.luminance()+0.05, b.luminance()+0.05
	return max(x, y) / min(x, y)
}

// legible moves a colour towards another until it can be read on a background.
func (c color) legible(on, towards color) color {
	for contrast(c, on) < 5.5 {
		for i := range c {
			c[i] = byte(math.Round(0.94*float64(c[i]) + 0.06*float64(towards[i])))
		}
	}
	return c
}

// theme gives the operator's colour in shades that can be read, however pale or dark it is.
func (p *portal) theme(w http.ResponseWriter, _ *http.Request) {
	var brand color
	_, _ = hex.Decode(brand[:], []byte(strings.TrimPrefix(cmp.Or(p.brand().Color, defaultColor), "#"))) // The config has checked it.
	onBrand := white
	if contrast(brand, white) < 4.5 {
		onBrand = color{}
	}
	light := brand.legible(night, white)
	w.Header().Set("Content-Type", "text/css; charset=utf-8")
	fmt.Fprintf(w, ":root { --brand: %s; --on-brand: %s; --accent: %s }\n", brand, onBrand, brand.legible(paper, color{}))
	fmt.Fprintf(w, "@media (prefers-color-scheme: dark) { :root { --brand: %[1]s; --on-brand: #000; --accent: %[1]s } }\n", light)
}

// logo is the operator's, or else a plain mark for the browser's tab.
func (p *portal) logo(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; sandbox")
	w.Header().Set("Cache-Control", "max-age=300")
	if brand := p.brand(); brand.Logo != "" {
		http.ServeFile(w, r, brand.Logo)
		return
	}
	w.Header().Set("Content-Type", "image/svg+xml")
	fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><rect width="16" height="16" rx="4" fill="%s"/></svg>`, cmp.Or(p.brand().Color, defaultColor))
}
